experiments:
  - name: article-ads
    arms:
      - name: boots
        url: http://localhost:8080/shop/boots
        payload: {headline: Boots for wet hills, text: Waterproof and resoled for free., colour: "#14532d"}
      - name: coffee
        url: http://localhost:8080/shop/coffee
        payload: {headline: Coffee roasted this week, text: Your first bag is half price., colour: "#7c2d12"}
      - name: trains
        url: http://localhost:8080/shop/trains
        payload: {headline: Sleep your way north, text: Night trains with a bed and breakfast., colour: "#1e3a8a"}
